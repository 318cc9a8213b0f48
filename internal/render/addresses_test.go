package render_test

import (
	"testing"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/internal/render"
)

func TestNumberedHasEveryIndexFollowSeq(t *testing.T) {
	for template, want := range map[string]string{
		`.Index {{.Index}} {{.index}}`:         ".Index 6 6",
		`{{add .Index .Index}}`:                "12",
		`{{with .Member}}{{$.Index}}{{end}}`:   "6",
		`{{$i:=.Index}}{{$i}}`:                 "6",
		`{{.Intent.Labels.index | default 1}}`: "1",
	} {
		values := vars()
		values.Seq = 7
		if got, _, err := render.Set(render.Numbered(api.Set{Pool: template}), values, nil); err != nil || got.Pool != want {
			t.Errorf("%s gave %q and %v, want %q", template, got.Pool, err, want)
		}
	}
}

package web

import (
	"cmp"
	"embed"
	"net/http"
	"path"
)

//go:embed ui
var dashboardFiles embed.FS

func dashboard(w http.ResponseWriter, r *http.Request, _ string) error {
	name := cmp.Or(r.PathValue("file"), "index.html")
	content, err := dashboardFiles.ReadFile("ui/" + name)
	if err != nil {
		return noRoute(w, r, "")
	}
	// Package mime would ask the host, whose answer for .js is not always one that browsers run.
	w.Header().Set("Content-Type", map[string]string{
		".html": "text/html; charset=utf-8",
		".css":  "text/css; charset=utf-8",
		".js":   "text/javascript; charset=utf-8",
		".svg":  "image/svg+xml",
	}[path.Ext(name)])
	_, _ = w.Write(content)
	return nil
}

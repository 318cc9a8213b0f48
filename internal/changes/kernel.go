package changes

import (
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"
	"unicode"

	"github.com/maas-agent/maas-agent/internal/model"
)

// kernelTagPrefix begins the tags that carry kernel options. The rest is a digest of the
// options, so machines share a tag, and a change to one machine never reaches another.
const kernelTagPrefix = "maas-agent-kernel-"

func (c *checker) kernelOpts(options string) {
	c.failIf(c.given(options) && strings.ContainsFunc(strings.TrimSpace(options), unicode.IsControl), "kernel_opts", "kernel options must be one line, with no control characters")
}

func planKernelOpts(m *model.Machine, want *string) (list []model.Change) {
	if want == nil {
		return nil
	}
	options := strings.TrimSpace(*want)
	wanted := fmt.Sprintf("%s%.8x", kernelTagPrefix, sha256.Sum256([]byte(options)))
	for _, tag := range m.Tags {
		if strings.HasPrefix(tag, kernelTagPrefix) && tag != wanted {
			list = append(list, model.Change{Op: model.OpKernelOpts, Name: tag, What: "kernel_opts", Old: "those of the tag " + tag})
		}
	}
	if options != "" && !slices.Contains(m.Tags, wanted) {
		list = append(list, model.Change{Op: model.OpKernelOpts, Name: wanted, What: "kernel_opts", New: options})
	}
	return list
}

package web

import (
	"net/http"
	"strconv"

	"github.com/maas-agent/maas-agent/internal/hosts"
)

// nodeExporterPort is the one to scrape when none is given.
const nodeExporterPort = 9100

func (s *Server) ansibleInventory(w http.ResponseWriter, r *http.Request, _ string) error {
	filters, err := parseQuery(r.URL.RawQuery)
	if err != nil {
		return err
	}
	inventory, err := hosts.Ansible(r.Context(), s.backend, filters)
	if err != nil {
		return err
	}
	return writeJSON(w, http.StatusOK, inventory)
}

func (s *Server) prometheusInventory(w http.ResponseWriter, r *http.Request, _ string) error {
	values, err := parameters(r.URL.RawQuery)
	if err != nil {
		return err
	}
	port := uint64(nodeExporterPort)
	if given := values["port"]; given != nil {
		if port, err = strconv.ParseUint(given[0], 10, 16); err != nil || port == 0 || len(given) > 1 {
			return invalid("port", "port must be one number from 1 to 65535", "")
		}
	}
	values.Del("port")
	filters, err := parseQuery(values.Encode())
	if err != nil {
		return err
	}
	targets, err := hosts.Prometheus(r.Context(), s.backend, filters, uint16(port))
	if err != nil {
		return err
	}
	return writeJSON(w, http.StatusOK, targets)
}

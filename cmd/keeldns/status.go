package main

import (
	"context"
	"net/http"
	"net/netip"
	"strings"
	"time"

	"github.com/keeldns/keeldns/internal/inspect"
	"github.com/keeldns/keeldns/internal/report"
	"github.com/keeldns/keeldns/nodeagent"
)

// maxReloadError bounds the status, since a Corefile may have a mistake on every line.
const maxReloadError = 2000

func (d *daemon) statusHandler(form func(report.Status) report.Status) http.Handler {
	return inspect.Handler(func(r *http.Request) (report.Status, error) { return form(d.status(r.Context())), nil })
}

// status may be called from any goroutine, at any point in the daemon's life.
func (d *daemon) status(ctx context.Context) report.Status {
	s := report.Status{Version: buildVersion(), Node: d.nodeName, Started: d.started, Config: report.Config{Files: []report.File{}}}
	trouble := func(severity report.Severity, code, message string) {
		s.Trouble = append(s.Trouble, report.Trouble{Severity: severity, Code: code, Message: message})
	}
	err := d.ready(ctx)
	if s.Ready = err == nil; !s.Ready {
		trouble(report.Error, "not_ready", err.Error())
	}
	if config := d.config.Load(); config != nil {
		s.Config.Hash = config.Hash()
		for _, f := range config.Files {
			s.Config.Files = append(s.Config.Files, report.File(f))
		}
	}
	if fault := d.reloads.lastError(); fault != "" {
		if len(fault) > maxReloadError {
			fault = strings.ToValidUTF8(fault[:maxReloadError], "") + "..."
		}
		s.Config.ReloadError = fault
		trouble(report.Error, "reload_failed", "the changed config is not in force: "+fault)
	}
	if d.node != nil {
		state := d.node.State()
		s.FailOpen = &report.FailOpen{
			LocalIPs: d.localIPs, Serving: state.Serving, Intercepting: state.Intercepting, Superseded: state.Superseded,
			Fallback: append([]netip.AddrPort{}, state.Fallback...),
		}
		for _, c := range state.Aside {
			trouble(severityOf(c), "aside_"+c.Reason, c.Message)
		}
		for _, c := range state.Degraded {
			trouble(severityOf(c), c.Reason, c.Message)
		}
	}
	if cluster := d.watched.Load(); cluster != nil {
		state := cluster.Status()
		s.API = &report.API{Services: []report.Service{}}
		for _, v := range state.Services {
			s.API.Services = append(s.API.Services, report.Service{
				Name: v.Service, Synced: v.Synced, LastSync: v.LastSync, Endpoints: v.Endpoints, NodeWatches: v.NodeWatches,
			})
		}
		for _, p := range state.Problems {
			trouble(report.Warning, "api", strings.TrimSuffix(p.Text+"; "+p.Fix, "; "))
		}
	}
	inspect.Describe(&s, d.resolver)
	s.Time = time.Now()
	return s
}

// severityOf is an error where queries pass the daemon by and nobody asked for that.
func severityOf(c nodeagent.HostCondition) report.Severity {
	switch c.Reason {
	case "firewall", "no_rules", "no_address", "no_self_query":
		return report.Error
	}
	return report.Warning
}

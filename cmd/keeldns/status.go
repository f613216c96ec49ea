package main

import (
	"cmp"
	"context"
	"net/http"
	"strings"
	"time"

	"github.com/keeldns/keeldns/internal/inspect"
	"github.com/keeldns/keeldns/internal/report"
)

// maxReloadError bounds the status, since a Corefile may have a mistake on every line.
const maxReloadError = 2000

func (d *daemon) statusHandler(form func(report.Status) report.Status) http.Handler {
	return inspect.Handler(func(r *http.Request) (report.Status, error) { return form(d.status(r.Context())), nil })
}

// status may be called from any goroutine, at any point in the daemon's life.
func (d *daemon) status(ctx context.Context) report.Status {
	s := report.Status{Version: buildVersion(), Node: d.nodeName, Started: d.started, Config: report.Config{Files: []report.File{}}}
	err := d.ready(ctx)
	if s.Ready = err == nil; !s.Ready {
		s.Add(report.Error, "not_ready", err.Error())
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
		s.Add(report.Error, "reload_failed", "the changed config is not in force: "+fault)
	}
	if cluster := d.watched.Load(); cluster != nil {
		inspect.DescribeCluster(&s, cluster.Status())
	}
	if d.node != nil {
		inspect.DescribeHost(&s, d.localIPs, d.node.State(), d.nodeCache != nil)
		if why := d.node.notIntercepting.Load(); why != nil {
			s.FailOpen.Intercepting = false
			s.Add(report.Error, "not_intercepting", "not intercepting the host's lookups: "+*why)
		}
	}
	inspect.DescribeResolvConfs(&s, d.hostRoot, d.resolvConfs())
	inspect.Describe(&s, d.resolver)
	s.Time = time.Now()
	return s
}

// resolvConfs are the files of nameservers that the daemon needs in order to start.
func (d *daemon) resolvConfs() (paths []string) {
	if d.interceptHost {
		paths = append(paths, cmp.Or(d.hostResolvConf, "/etc/resolv.conf"))
	}
	if config := d.config.Load(); config != nil {
		for _, source := range config.Sources {
			for _, target := range source.Targets {
				if target.File != "" {
					paths = append(paths, target.File)
				}
			}
		}
	}
	return paths
}

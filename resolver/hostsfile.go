package resolver

import (
	"context"
	"errors"
	"io/fs"
	"log/slog"
	"strings"
	"time"

	"github.com/keeldns/keeldns/resolver/internal/hosts"
)

// hostsFile keeps a block's local data in step with [Hosts.File].
type hostsFile struct {
	hosts.File
	block *block
	// fault is the error last logged, until the file is read.
	fault    string
	modified time.Time
}

// update returns l with what the file now holds. That is l itself if the file
// has not changed, or cannot be read.
func (f *hostsFile) update(l *local) *local {
	log := f.block.resolver.log
	contents, err := f.Read()
	if err != nil {
		if err.Error() != f.fault {
			level := slog.LevelWarn
			if errors.Is(err, fs.ErrNotExist) && f.modified.IsZero() {
				level = slog.LevelInfo // it need not exist
			}
			log.LogAttrs(context.Background(), level, "cannot read the hosts file", slog.String("error", err.Error()))
		}
		f.fault = err.Error()
		return l
	}
	if f.fault = ""; contents == nil {
		return l
	}
	for _, warning := range contents.Warnings {
		log.Warn("skipping part of the hosts file", slog.String("warning", warning))
	}
	f.modified = contents.Modified
	return &local{templates: l.templates, hosts: l.hosts.WithFile(contents.Entries)}
}

func (f *hostsFile) publish(l *local) {
	gauges := f.block.resolver.plugins
	gauges.hostsEntries.WithLabelValues(strings.ToValidUTF8(f.Path, "?")).Set(float64(l.hosts.Len()))
	if !f.modified.IsZero() {
		gauges.hostsModified.Set(float64(f.modified.UnixNano()) / 1e9)
	}
}

// follow polls the file until ctx ends, or l is no longer the block's.
func (f *hostsFile) follow(ctx context.Context, l *local) {
	ticker := time.NewTicker(f.block.config.Hosts.Reload)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		if next := f.update(l); next != l {
			if !f.block.local.CompareAndSwap(l, next) {
				return
			}
			f.block.forget(l, next)
			f.publish(next)
			l = next
		}
	}
}

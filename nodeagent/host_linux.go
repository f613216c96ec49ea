package nodeagent

import (
	"errors"
	"fmt"
	"os"

	"github.com/keeldns/keeldns/nodeagent/internal/localip"
)

func (h *Host) attach() error {
	missing, err := localip.Missing(h.local)
	if err != nil {
		return err
	}
	added, err := localip.Add(missing)
	for _, ip := range added {
		h.added.Inc()
		h.log.Info("address added", "address", ip, "link", "lo")
	}
	return explainPermission(err)
}

func cleanup() error {
	ours, err := localip.Owned()
	if err != nil {
		return err
	}
	return explainPermission(localip.Remove(ours))
}

func explainPermission(err error) error {
	if errors.Is(err, os.ErrPermission) {
		return fmt.Errorf("%w (this needs the NET_ADMIN capability in the node's network namespace)", err)
	}
	return err
}

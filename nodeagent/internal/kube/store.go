package kube

import (
	"fmt"
	"maps"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/keeldns/keeldns/nodeagent/internal/backends"
)

// untyped is how client-go's reflector hands over objects.
type untyped = any //nolint:forbidigo // cache.ReflectorStore's signatures require it

type object interface {
	runtime.Object
	metav1.Object
}

// digest is what is kept of an object: of a Node, only its warning.
type digest interface {
	backends.Slice | string
}

// store is a cache.ReflectorStore that keeps a digest of each object that the
// watch selects, and reports all of them after each change. Only the reflector's
// goroutine uses it.
type store[O object, D digest] struct {
	reduce  func(O) D
	changed func([]D)
	byName  map[string]D
}

func (s *store[O, D]) Add(item untyped) error { return s.Update(item) }
func (s *store[O, D]) Resync() error          { return nil }

func (s *store[O, D]) Update(item untyped) error {
	o, err := s.typed(item)
	if err != nil {
		return err
	}
	s.byName[o.GetName()] = s.reduce(o)
	s.report()
	return nil
}

func (s *store[O, D]) Delete(item untyped) error {
	o, err := s.typed(item)
	if err != nil {
		return err
	}
	delete(s.byName, o.GetName())
	s.report()
	return nil
}

func (s *store[O, D]) Replace(items []untyped, _ string) error {
	byName := make(map[string]D, len(items))
	for _, item := range items {
		o, err := s.typed(item)
		if err != nil {
			return err
		}
		byName[o.GetName()] = s.reduce(o)
	}
	s.byName = byName
	s.report()
	return nil
}

func (s *store[O, D]) typed(item untyped) (O, error) {
	o, ok := item.(O)
	if !ok {
		return o, fmt.Errorf("got a %T, want a %T", item, o)
	}
	return o, nil
}

func (s *store[O, D]) report() { s.changed(slices.Collect(maps.Values(s.byName))) }

package kube

import (
	"context"
	"errors"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
)

// A watch that lasted this long was sound, and the next failure is a new one.
const soundAfter = time.Minute

var errNoReply = errors.New("the watch request timed out or its connection was closed")

// stream lists and watches one selection of objects for a cache.Reflector.
//
// The reflector keeps track of resource versions. All waiting and retrying is
// done here, because the reflector hides the failures that it retries, and
// reconnects without delay when a server hangs up.
type stream struct {
	caller
	client         *Client
	group          *rest.RESTClient
	labels, fields string
	newList        func() runtime.Object
	// live is told whether a watch is open, and so whether the store is current.
	live func(bool)

	backoff backoff
	current *openWatch // nil if there is none
}

type openWatch struct {
	watch.Interface
	cancel        context.CancelFunc
	opened, until time.Time
}

// run keeps store up to date until ctx ends.
func (s *stream) run(ctx context.Context, example runtime.Object, store cache.ReflectorStore) {
	defer s.leave()
	s.backoff.Retry = s.client.Retry
	source := listThenWatch{&cache.ListWatch{
		ListWithContextFunc: func(_ context.Context, o metav1.ListOptions) (runtime.Object, error) {
			return s.list(ctx, o)
		},
		WatchFuncWithContext: func(_ context.Context, o metav1.ListOptions) (watch.Interface, error) {
			return s.watch(ctx, o)
		},
	}}
	reflector := cache.NewReflectorWithOptions(source, example, store, cache.ReflectorOptions{
		Name:    s.resource,
		Backoff: &wait.Backoff{Duration: time.Millisecond},
	})
	for {
		// A cancelled reflector abandons the goroutine that it lists in. So
		// cancel its requests instead, and let it return their error.
		err := reflector.ListAndWatchWithContext(context.WithoutCancel(ctx))
		s.closeWatch()
		s.live(false)
		if ctx.Err() != nil {
			return
		}
		if err != nil && !mustRelist(err) {
			s.fail(err)
		}
		if !sleep(ctx, s.backoff.next()) {
			return
		}
	}
}

// listThenWatch turns off the reflector's streaming lists. Our lists are small
// and come from the server's cache, and a server that cannot stream them would
// cost each watch a failed request.
type listThenWatch struct{ *cache.ListWatch }

func (listThenWatch) IsWatchListSemanticsUnSupported() bool { return true }

func (s *stream) request(o metav1.ListOptions) *rest.Request {
	o.LabelSelector, o.FieldSelector = s.labels, s.fields
	return s.group.Get().NamespaceIfScoped(s.namespace, s.resource != Nodes).Resource(s.resource).
		VersionedParams(&o, s.client.params).MaxRetries(0)
}

func (s *stream) list(ctx context.Context, o metav1.ListOptions) (runtime.Object, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	list := s.newList()
	return list, s.request(o).Do(ctx).Into(list)
}

// watch retries until it has a watch, so that the reflector resumes where it
// was instead of listing again.
func (s *stream) watch(ctx context.Context, o metav1.ListOptions) (watch.Interface, error) {
	// Watches expire at random times, and are renewed at once. One that ended
	// early probably ended for the whole fleet.
	interrupted := s.current != nil && time.Now().Before(s.current.until)
	s.closeWatch()
	for {
		if interrupted {
			s.live(false)
			sleep(ctx, s.backoff.next())
		}
		err := s.open(ctx, o)
		switch {
		case ctx.Err() != nil:
			return nil, ctx.Err()
		case err == nil:
			if s.failing() {
				s.backoff.reset()
			}
			s.succeed()
			s.live(true)
			return s.current, nil
		case mustRelist(err):
			return nil, err
		}
		s.fail(err)
		interrupted = true
	}
}

func (s *stream) open(ctx context.Context, o metav1.ListOptions) error {
	o.Watch = true
	now, life := time.Now(), time.Duration(*o.TimeoutSeconds)*time.Second
	// The deadline ends a watch that a proxy keeps open after the server is gone.
	ctx, cancel := context.WithTimeout(ctx, life+requestTimeout)
	w, err := s.request(o).Watch(ctx)
	// client-go turns a timeout or an EOF into an empty watch and no error.
	if _, streaming := w.(*watch.StreamWatcher); err == nil && !streaming {
		err = errNoReply
	}
	if err != nil {
		cancel()
		return err
	}
	s.current = &openWatch{Interface: w, cancel: cancel, opened: now, until: now.Add(life - time.Second)}
	return nil
}

func (s *stream) closeWatch() {
	if s.current == nil {
		return
	}
	s.current.cancel()
	s.current.Stop()
	// The goroutine that decodes the watch closes the channel as it exits.
	for open := true; open; {
		_, open = <-s.current.ResultChan()
	}
	if time.Since(s.current.opened) > soundAfter {
		s.backoff.reset()
	}
	s.current = nil
}

// mustRelist reports whether the server cannot resume from our resource version.
func mustRelist(err error) bool {
	return apierrors.IsResourceExpired(err) || apierrors.IsGone(err) ||
		apierrors.HasStatusCause(err, metav1.CauseTypeResourceVersionTooLarge)
}

// Package loop is the work queue of the controllers that vendors write themselves.
package loop

import (
	"context"
	"time"

	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/klog/v2"
)

// Loop syncs each object of an informer when it changes, and again until that succeeds.
type Loop[T any] struct {
	name  string
	store cache.Store
	queue workqueue.TypedRateLimitingInterface[string]
}

// New returns a loop over the informer's objects. The name appears in the log.
func New[T any](name string, informer cache.SharedInformer) Loop[T] {
	backoff := workqueue.NewTypedItemExponentialFailureRateLimiter[string](20*time.Millisecond, time.Second)
	l := Loop[T]{name, informer.GetStore(), workqueue.NewTypedRateLimitingQueue(backoff)}
	OnChange(informer, func(changed any) {
		if key, err := cache.DeletionHandlingMetaNamespaceKeyFunc(changed); err == nil {
			l.queue.Add(key)
		}
	})
	return l
}

// OnChange calls handle with each object that is added, updated or deleted.
func OnChange(informer cache.SharedInformer, handle func(any)) {
	_, err := informer.AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc:    handle,
		UpdateFunc: func(_, changed any) { handle(changed) },
		DeleteFunc: handle,
	})
	if err != nil {
		klog.Fatalf("cannot watch: %v", err)
	}
}

// SyncAll queues every object.
func (l Loop[T]) SyncAll() {
	for _, key := range l.store.ListKeys() {
		l.queue.Add(key)
	}
}

// Run works off the queue until the context ends.
func (l Loop[T]) Run(ctx context.Context, sync func(context.Context, T) error) {
	context.AfterFunc(ctx, l.queue.ShutDown)
	for {
		key, stopped := l.queue.Get()
		if stopped {
			return
		}
		item, exists, err := l.store.GetByKey(key)
		if exists {
			err = sync(ctx, item.(T))
		}
		if err != nil {
			klog.Errorf("%s: %s: %v", l.name, key, err)
			l.queue.AddRateLimited(key)
		} else {
			l.queue.Forget(key)
		}
		l.queue.Done(key)
	}
}

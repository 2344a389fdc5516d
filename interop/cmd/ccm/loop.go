package main

import (
	"context"
	"time"

	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/klog/v2"
)

// loop syncs each object of an informer when it changes, and again until that succeeds.
type loop[T any] struct {
	name  string
	store cache.Store
	queue workqueue.TypedRateLimitingInterface[string]
}

func newLoop[T any](name string, informer cache.SharedInformer) loop[T] {
	backoff := workqueue.NewTypedItemExponentialFailureRateLimiter[string](20*time.Millisecond, time.Second)
	l := loop[T]{name, informer.GetStore(), workqueue.NewTypedRateLimitingQueue(backoff)}
	onChange(informer, func(changed any) {
		if key, err := cache.DeletionHandlingMetaNamespaceKeyFunc(changed); err == nil {
			l.queue.Add(key)
		}
	})
	return l
}

func onChange(informer cache.SharedInformer, handle func(any)) {
	_, err := informer.AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc:    handle,
		UpdateFunc: func(_, changed any) { handle(changed) },
		DeleteFunc: handle,
	})
	if err != nil {
		klog.Fatalf("cannot watch: %v", err)
	}
}

func (l loop[T]) syncAll() {
	for _, key := range l.store.ListKeys() {
		l.queue.Add(key)
	}
}

func (l loop[T]) run(ctx context.Context, sync func(context.Context, T) error) {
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

package main

import (
	"context"
	"encoding/json"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

type object = map[string]any

type patcher[T any] interface {
	Patch(context.Context, string, types.PatchType, []byte, metav1.PatchOptions, ...string) (T, error)
}

// patch sends a strategic merge patch, as most vendors do.
func patch[T any](ctx context.Context, api patcher[T], name string, change object, subresource ...string) error {
	body, err := json.Marshal(change)
	if err == nil {
		_, err = api.Patch(ctx, name, types.StrategicMergePatchType, body, metav1.PatchOptions{}, subresource...)
	}
	return err
}

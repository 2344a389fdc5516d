package cloudapi

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
)

// Client calls the cloud server of one account.
type Client struct {
	endpoint string
	http     http.Client
}

// NewClient returns a client for the cloud server at this URL.
func NewClient(endpoint string) *Client {
	// The route controller makes up to 200 calls at a time.
	return &Client{endpoint, http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 200}}}
}

// Call decodes the answer into reply, unless that is nil.
func (c *Client) Call(ctx context.Context, op string, request, reply any) error {
	body, err := json.Marshal(request)
	if err != nil {
		return err
	}
	post, err := http.NewRequestWithContext(ctx, http.MethodPost, c.endpoint+"/api/"+op, bytes.NewReader(body))
	if err != nil {
		return err
	}
	response, err := c.http.Do(post)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	switch {
	case err != nil:
		return err
	case response.StatusCode != http.StatusOK:
		return fmt.Errorf("%s: %s: %s", op, response.Status, bytes.TrimSpace(answer))
	case reply == nil:
		return nil
	}
	return json.Unmarshal(answer, reply)
}

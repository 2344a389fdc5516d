package main

import (
	"encoding/json"
	"net/http"
	"sync"
)

type call struct {
	Op      string `json:"op"`
	Subject string `json:"subject"`
}

type server struct {
	mux *http.ServeMux

	lock    sync.Mutex
	account *account
	calls   []call
}

// handle serves a JSON request at path. The optional admit runs first, without
// the lock, and may refuse the request; act runs with it.
func handle[R any](s *server, path string, admit func(R) error, act func(R) (any, error)) {
	answer := func(request R) ([]byte, error) {
		if admit != nil {
			if err := admit(request); err != nil {
				return nil, err
			}
		}
		s.lock.Lock()
		defer s.lock.Unlock()
		reply, err := act(request)
		if err != nil {
			return nil, err
		}
		// The reply points into the account, so it is encoded under the lock.
		return json.Marshal(reply)
	}
	s.mux.HandleFunc("POST "+path, func(w http.ResponseWriter, r *http.Request) {
		var request R
		if err := json.NewDecoder(r.Body).Decode(&request); err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
		} else if body, err := answer(request); err != nil {
			http.Error(w, err.Error(), http.StatusInternalServerError)
		} else {
			w.Write(body)
		}
	})
}

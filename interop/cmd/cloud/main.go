// Command cloud is one account of a pretend cloud. A CCM calls it
// under /api/; a test arranges and inspects it under /control/.
package main

import (
	"flag"
	"fmt"
	"log"
	"net"
	"net/http"
	"net/netip"
)

func main() {
	vendor := flag.String("vendor", "alpha", "the scheme of provider IDs")
	name := flag.String("account", "default", "the account's name, from which its region and zone follow")
	index := flag.Uint("index", 0, "accounts with different indexes share no machine ID or address")
	var site netip.Addr
	flag.TextVar(&site, "site", site, "listen on this address of a test's own network, not on loopback, and carry traffic")
	flag.Parse()
	if *index >= maxAccounts {
		log.Fatalf("--index must be below %d", maxAccounts)
	}

	s := &server{mux: http.NewServeMux(), account: newAccount(*vendor, *name, byte(*index), site)}
	s.serveAPI()
	s.serveControl()

	host := "127.0.0.1"
	if site.IsValid() {
		host = site.String()
	}
	listener, err := net.Listen("tcp", hostPort(host, 0))
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("listening on http://%s\n", listener.Addr())
	log.Fatal(http.Serve(listener, s.mux))
}

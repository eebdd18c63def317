package main

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"net"
	"net/http"
	"os"
	"time"

	"github.com/nats-io/jwt/v2"
	"github.com/nats-io/nkeys"
	"github.com/rogpeppe/go-internal/testscript"
)

// must turns a helper's error into a panic, for steps that cannot fail.
func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// cert NAME writes NAME.pem, a certificate for 127.0.0.1 that is its own
// authority, and NAME.key.
func scriptCert(ts *testscript.TestScript, _ bool, args []string) {
	needArgs(ts, args, 1, "cert NAME")
	key := must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	template := &x509.Certificate{NotAfter: time.Now().Add(time.Hour), IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}}
	for suffix, block := range map[string]*pem.Block{
		".pem": {Type: "CERTIFICATE", Bytes: must(x509.CreateCertificate(rand.Reader, template, template, key.Public(), key))},
		".key": {Type: "PRIVATE KEY", Bytes: must(x509.MarshalPKCS8PrivateKey(key))},
	} {
		ts.Check(os.WriteFile(ts.MkAbs(args[0]+suffix), pem.EncodeToMemory(block), 0o600))
	}
}

// httpClient trusts the certificate that "cert server" made, if any.
func httpClient(ts *testscript.TestScript) *http.Client {
	roots := x509.NewCertPool()
	cert, _ := os.ReadFile(ts.MkAbs("server.pem"))
	roots.AppendCertsFromPEM(cert)
	return &http.Client{Timeout: patience, Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}}}
}

// nkey FILE VAR writes a user's seed to FILE and sets VAR to its public key.
func scriptNKey(ts *testscript.TestScript, _ bool, args []string) {
	needArgs(ts, args, 2, "nkey FILE VAR")
	user := must(nkeys.CreateUser())
	ts.Check(os.WriteFile(ts.MkAbs(args[0]), must(user.Seed()), 0o600))
	ts.Setenv(args[1], must(user.PublicKey()))
}

// operator CONF CREDS writes a nats-server.conf that trusts a new operator, and
// the credentials of a user in its one account.
func scriptOperator(ts *testscript.TestScript, _ bool, args []string) {
	needArgs(ts, args, 2, "operator CONF CREDS")
	operator, system := must(nkeys.CreateOperator()), must(nkeys.CreateAccount())
	account, user := must(nkeys.CreateAccount()), must(nkeys.CreateUser())
	systemClaims, accountClaims := jwt.NewAccountClaims(must(system.PublicKey())), jwt.NewAccountClaims(must(account.PublicKey()))
	accountClaims.Limits.JetStreamLimits = jwt.JetStreamLimits{MemoryStorage: -1, DiskStorage: -1, Streams: -1, Consumer: -1}
	conf := fmt.Sprintf("operator: %q\nsystem_account: %s\nresolver: MEMORY\nresolver_preload: {%[2]s: %q, %s: %q}\n",
		must(jwt.NewOperatorClaims(must(operator.PublicKey())).Encode(operator)),
		systemClaims.Subject, must(systemClaims.Encode(operator)), accountClaims.Subject, must(accountClaims.Encode(operator)))
	creds := must(jwt.FormatUserConfig(must(jwt.NewUserClaims(must(user.PublicKey())).Encode(account)), must(user.Seed())))
	ts.Check(os.WriteFile(ts.MkAbs(args[0]), []byte(conf), 0o600))
	ts.Check(os.WriteFile(ts.MkAbs(args[1]), creds, 0o600))
}

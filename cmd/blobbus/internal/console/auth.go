package console

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"
)

// sessionLength is how long a browser stays signed in.
const sessionLength = 7 * 24 * time.Hour

// An authenticator accepts the token itself, or a cookie signed with it.
// Browsers need the cookie because a download link cannot carry a header.
// No session is stored, so any console with the same token accepts it.
type authenticator struct{ token string }

func newAuthenticator(token string) (authenticator, error) {
	trimmed := strings.TrimSpace(token) // a token read from a file ends in a newline
	if trimmed == "" && token != "" || strings.ContainsFunc(trimmed, func(r rune) bool { return r < ' ' || r > '~' }) {
		return authenticator{}, errors.New("--http-token must be printable ASCII, to fit in a header: make one with \"openssl rand -hex 24\"")
	}
	return authenticator{trimmed}, nil
}

func (a authenticator) required() bool { return a.token != "" }

func (a authenticator) accepts(r *http.Request, now time.Time) bool {
	if !a.required() {
		return true
	}
	// Other schemes are ignored: a proxy in front may use Basic for itself.
	if scheme, given, _ := strings.Cut(r.Header.Get("Authorization"), " "); strings.EqualFold(scheme, "Bearer") {
		// Comparing signatures hides the token's length as well as its bytes.
		if hmac.Equal([]byte(a.sign(strings.TrimSpace(given))), []byte(a.sign(a.token))) {
			return true
		}
	}
	return slices.ContainsFunc(r.CookiesNamed(a.cookieName()), func(c *http.Cookie) bool {
		_, rest, _ := strings.Cut(c.Value, ".")
		text, _, _ := strings.Cut(rest, ".")
		expiry, err := strconv.ParseInt(text, 10, 64)
		return err == nil && now.Unix() < expiry && hmac.Equal([]byte(c.Value), []byte(a.session(expiry)))
	})
}

// session returns a cookie's value: its version, its expiry and a signature.
func (a authenticator) session(expiry int64) string {
	payload := "v1." + strconv.FormatInt(expiry, 10)
	return payload + "." + a.sign(payload)
}

func (a authenticator) sign(text string) string {
	mac := hmac.New(sha256.New, []byte(a.token))
	mac.Write([]byte(text))
	return hex.EncodeToString(mac.Sum(nil))
}

// cookieName depends on the token because cookies ignore ports: two consoles
// on one machine would otherwise sign each other out.
func (a authenticator) cookieName() string { return "blobbus_" + a.sign("name")[:8] }

func (a authenticator) signIn(w http.ResponseWriter, r *http.Request) {
	a.setCookie(w, r, a.session(time.Now().Add(sessionLength).Unix()), int(sessionLength.Seconds()))
}

func (a authenticator) signOut(w http.ResponseWriter, r *http.Request) {
	a.setCookie(w, r, "", -1)
}

// setCookie names no path, so the browser takes the folder of /session as it
// sees it, whatever prefix a proxy adds or strips.
func (a authenticator) setCookie(w http.ResponseWriter, r *http.Request, value string, maxAge int) {
	if a.required() {
		http.SetCookie(w, &http.Cookie{
			Name: a.cookieName(), Value: value, MaxAge: maxAge,
			HttpOnly: true, SameSite: http.SameSiteStrictMode,
			Secure: r.TLS != nil || strings.HasPrefix(r.Header.Get("Origin"), "https://"),
		})
	}
	w.WriteHeader(http.StatusNoContent)
}

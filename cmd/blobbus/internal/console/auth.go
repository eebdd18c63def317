package console

import (
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"iter"
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// sessionLength is how long a browser stays signed in.
const sessionLength = 7 * 24 * time.Hour

// An authenticator accepts the token itself, or a cookie signed with it.
// Browsers need the cookie because a download link cannot carry a header.
// Any console with the same token accepts a cookie, until it is signed out.
type authenticator struct{ token string }

func newAuthenticator(token string) (authenticator, error) {
	trimmed := strings.TrimSpace(token) // a token read from a file ends in a newline
	if trimmed == "" && token != "" || strings.ContainsFunc(trimmed, func(r rune) bool { return r < ' ' || r > '~' }) {
		return authenticator{}, errors.New("--http-token must be printable ASCII, to fit in a header: make one with \"openssl rand -hex 24\"")
	}
	return authenticator{trimmed}, nil
}

func (a authenticator) required() bool { return a.token != "" }

// hasToken reports whether a request needs no cookie.
func (a authenticator) hasToken(r *http.Request) bool {
	// Other schemes are ignored: a proxy in front may use Basic for itself.
	scheme, given, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	// Comparing signatures hides the token's length as well as its bytes.
	return !a.required() || strings.EqualFold(scheme, "Bearer") && hmac.Equal([]byte(a.sign(strings.TrimSpace(given))), []byte(a.sign(a.token)))
}

// cookies yields a request's cookies that are signed and not expired, with their expiry.
func (a authenticator) cookies(r *http.Request) iter.Seq2[string, time.Time] {
	return func(yield func(string, time.Time) bool) {
		for _, c := range r.CookiesNamed(a.cookieName()) {
			parts := cookiePattern.FindStringSubmatch(c.Value)
			if parts == nil || !hmac.Equal([]byte(parts[3]), []byte(a.sign(parts[1]))) {
				continue
			}
			seconds, _ := strconv.ParseInt(parts[2], 10, 64) // The pattern admits only what fits.
			if expiry := time.Unix(seconds, 0); time.Now().Before(expiry) && !yield(c.Value, expiry) {
				return
			}
		}
	}
}

// cookiePattern matches a version, an id, an expiry and a signature of them.
// Version 1 has no id.
var cookiePattern = regexp.MustCompile(`^((?:v1|v2\.\w+)\.(\d{1,18}))\.(\w+)$`)

// newCookie returns a cookie's value. Its id lets one be signed out alone.
func (a authenticator) newCookie(expiry int64) string {
	payload := "v2." + rand.Text() + "." + strconv.FormatInt(expiry, 10)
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
	a.setCookie(w, r, a.newCookie(time.Now().Add(sessionLength).Unix()), int(sessionLength.Seconds()))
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

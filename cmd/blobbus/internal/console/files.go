package console

import (
	"bytes"
	"crypto/sha256"
	"embed"
	"fmt"
	"io/fs"
	"net/http"
	"path"
	"time"
)

//go:embed ui openapi.yaml
var assets embed.FS

// pagePolicy lets a page load only from its own server, and has the browser
// refuse any attempt to turn a string into markup.
const pagePolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"

// embeddedFiles returns a handler for each embedded file, with page at "/".
func embeddedFiles(page string) (map[string]http.Handler, error) {
	// The system's table is not used: on Windows it may call scripts text/plain.
	types := map[string]string{
		".html": "text/html; charset=utf-8",
		".css":  "text/css; charset=utf-8",
		".js":   "text/javascript; charset=utf-8",
		".svg":  "image/svg+xml",
		".yaml": "application/yaml",
	}
	names := map[string]string{"/": "ui/" + page, "/openapi.yaml": "openapi.yaml"}
	shared, err := fs.Glob(assets, "ui/assets/*")
	if err != nil {
		return nil, err
	}
	for _, name := range shared {
		names["/assets/"+path.Base(name)] = name
	}

	files := make(map[string]http.Handler, len(names))
	for route, name := range names {
		data, err := assets.ReadFile(name)
		if err != nil {
			return nil, err
		}
		etag := fmt.Sprintf(`"%x"`, sha256.Sum256(data))
		files[route] = methods{http.MethodGet: func(w http.ResponseWriter, r *http.Request) {
			h := w.Header()
			h.Set("Content-Type", types[path.Ext(name)])
			h.Set("Content-Security-Policy", pagePolicy)
			h.Set("Cache-Control", "no-cache")
			h.Set("ETag", etag)
			http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(data))
		}}
	}
	return files, nil
}

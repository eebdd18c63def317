//go:build slow && linux

package e2e_test

import (
	"cmp"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v3"
)

const (
	deployFolder = "../cmd/blobbus/deploy"
	chartFolder  = deployFolder + "/chart"
)

// A kubeObject has the fields of Kubernetes objects that running a pod takes.
type kubeObject struct {
	Kind     string
	Metadata struct{ Name, Namespace string }
	Data     map[string]string
	Spec     struct {
		Replicas    int
		ServiceName string `yaml:"serviceName"`
		Template    struct {
			Spec struct {
				Containers []kubeContainer
				Volumes    []kubeVolume
			}
		}
	}
}

type kubeContainer struct {
	Args []string
	Env  []struct {
		Name, Value string
		From        struct {
			Secret *struct{ Name, Key string } `yaml:"secretKeyRef"`
			Field  struct {
				Path string `yaml:"fieldPath"`
			} `yaml:"fieldRef"`
		} `yaml:"valueFrom"`
	}
	Mounts []struct {
		Name string
		Path string `yaml:"mountPath"`
	} `yaml:"volumeMounts"`
	Startup   kubeProbe `yaml:"startupProbe"`
	Liveness  kubeProbe `yaml:"livenessProbe"`
	Readiness kubeProbe `yaml:"readinessProbe"`
}

type kubeProbe struct {
	Get struct{ Path string } `yaml:"httpGet"`
}

type kubeVolume struct {
	Name      string
	ConfigMap struct{ Name string } `yaml:"configMap"`
	Secret    struct {
		Name string `yaml:"secretName"`
	}
}

// helm prepares a run of helm that knows no cluster but that of kubeconfig.
func helm(t *testing.T, kubeconfig string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(t.Context(), "helm", args...)
	cmd.Env = []string{"HOME=" + t.TempDir(), "KUBECONFIG=" + cmp.Or(kubeconfig, os.DevNull)}
	return cmd
}

// A release runs the pods of a rendered chart as processes on loopback. It stands
// in for the kubelet and for DNS: it gives each pod its variables and its files,
// and rewrites the paths and addresses in them.
type release struct {
	t         *testing.T
	objects   []kubeObject
	files     map[string]map[string]string // of each ConfigMap and Secret, by kind/name
	addresses []string                     // pairs of a name in the cluster and its address here
}

// A pod is a serveNode with its root folder.
type pod struct {
	*serveNode
	container kubeContainer
	root      string
	env       []string
}

func renderRelease(t *testing.T, settings ...string) *release {
	r := &release{t: t, files: map[string]map[string]string{}}
	text := output(t, helm(t, "", "template", "prod", chartFolder, "--namespace", "data", "--set", strings.Join(settings, ",")))
	for decoder := yaml.NewDecoder(strings.NewReader(text)); ; {
		var o kubeObject
		err := decoder.Decode(&o)
		if errors.Is(err, io.EOF) {
			return r
		}
		require.NoError(t, err)
		for key, value := range o.Data {
			if o.Kind == "Secret" {
				plain, err := base64.StdEncoding.DecodeString(value)
				require.NoError(t, err)
				o.Data[key] = string(plain)
			}
		}
		r.objects, r.files[o.Kind+"/"+o.Metadata.Name] = append(r.objects, o), o.Data
	}
}

func (r *release) find(kind, name string) kubeObject {
	i := slices.IndexFunc(r.objects, func(o kubeObject) bool { return o.Kind == kind && o.Metadata.Name == name })
	require.GreaterOrEqual(r.t, i, 0, "the chart has no %s %s", kind, name)
	return r.objects[i]
}

// pods prepares the pods of a workload.
func (r *release) pods(kind, name string) (pods []*pod) {
	workload := r.find(kind, name)
	spec, domain := workload.Spec.Template.Spec, "."+workload.Metadata.Namespace+".svc"
	var routes []string
	for i := range max(1, workload.Spec.Replicas) {
		pods, routes = append(pods, &pod{serveNode: newServeNode(r.t, ""), container: spec.Containers[0], root: r.t.TempDir()}), append(routes, freeAddress(r.t))
		if kind == "StatefulSet" {
			r.addresses = append(r.addresses,
				fmt.Sprintf("%s-%d.%s%s:6222", name, i, r.find("Service", workload.Spec.ServiceName).Metadata.Name, domain), routes[i],
				r.find("Service", name).Metadata.Name+domain+":4222", pods[0].nats)
		}
	}
	for i, p := range pods {
		own := []string{" :8081", " " + p.web, " :4222", " " + p.nats, " :6222", " " + routes[i]}
		for _, m := range p.container.Mounts {
			own = append(own, m.Path+"/", p.root+m.Path+"/")
		}
		rewrite := strings.NewReplacer(slices.Concat(r.addresses, own)...).Replace
		for _, m := range p.container.Mounts {
			require.NoError(r.t, os.MkdirAll(p.root+m.Path, 0o700))
			for _, v := range spec.Volumes {
				if v.Name == m.Name {
					r.mount(v, p.root+m.Path, rewrite)
				}
			}
		}
		p.args, p.env = nil, nil
		for _, arg := range p.container.Args {
			p.args = append(p.args, rewrite(arg))
		}
		fields := map[string]string{"metadata.name": fmt.Sprint(name, "-", i), "spec.nodeName": "ip-10-0-0-1.ec2.internal"}
		for _, e := range p.container.Env {
			value := cmp.Or(rewrite(e.Value), fields[e.From.Field.Path])
			if s := e.From.Secret; s != nil {
				value = r.files["Secret/"+s.Name][s.Key]
			}
			require.NotEmpty(r.t, value, e.Name)
			p.env = append(p.env, e.Name+"="+value)
		}
	}
	return pods
}

func (r *release) mount(v kubeVolume, dir string, rewrite func(string) string) {
	for name, text := range r.files["Secret/"+v.Secret.Name] {
		require.NoError(r.t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
	}
	for name, text := range r.files["ConfigMap/"+v.ConfigMap.Name] {
		text = rewrite(text)
		require.NotRegexp(r.t, `\.svc:|[ '"]:\d`, text, "an address is not on loopback")
		require.NoError(r.t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
	}
}

func (p *pod) run() {
	log, err := os.Create(p.log)
	require.NoError(p.t, err)
	defer log.Close()
	p.cmd = command(p.t, p.args...)
	p.cmd.Env, p.cmd.Stderr = p.env, log
	require.NoError(p.t, p.cmd.Start())
}

// runReady starts pods, and waits until they pass their probes.
func runReady(pods []*pod) {
	for _, p := range pods {
		p.run()
	}
	for _, p := range pods {
		for _, probe := range []kubeProbe{p.container.Startup, p.container.Liveness, p.container.Readiness} {
			p.await(probe.Get.Path, http.StatusOK)
		}
	}
}

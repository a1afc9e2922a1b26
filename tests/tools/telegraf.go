// Runs Telegraf's RabbitMQ input once on the URL given, and prints what it gathers as JSON.
package main

import (
	"encoding/json"
	"os"
	"sync"
	"time"

	"github.com/influxdata/telegraf"
	"github.com/influxdata/telegraf/plugins/inputs"
	"github.com/influxdata/telegraf/plugins/inputs/rabbitmq"
)

type row struct {
	Name   string            `json:"name"`
	Tags   map[string]string `json:"tags"`
	Fields map[string]any    `json:"fields"`
}

type gathered struct {
	telegraf.Accumulator `json:"-"`
	lock                 sync.Mutex
	Rows                 []row    `json:"rows"`
	Errors               []string `json:"errors"`
}

func (g *gathered) AddFields(name string, fields map[string]any, tags map[string]string, _ ...time.Time) {
	g.lock.Lock()
	defer g.lock.Unlock()
	g.Rows = append(g.Rows, row{name, tags, fields})
}

func (g *gathered) AddError(err error) {
	g.lock.Lock()
	defer g.lock.Unlock()
	g.Errors = append(g.Errors, err.Error())
}

type quiet struct{ telegraf.Logger }

func (quiet) Debugf(string, ...any) {}

func main() {
	input := inputs.Inputs["rabbitmq"]().(*rabbitmq.RabbitMQ)
	input.URL, input.Log = os.Args[1], quiet{}
	found := &gathered{Errors: []string{}}
	must(input.Init())
	must(input.Gather(found))
	must(json.NewEncoder(os.Stdout).Encode(found))
}

func must(err error) {
	if err != nil {
		panic(err)
	}
}

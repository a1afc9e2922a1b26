// Runs KEDA's RabbitMQ scaler once with the trigger metadata given as JSON, and prints its metric.
// It is built with the scaler's own two files, which spares the SDKs of all the other scalers.
package main

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"time"

	"github.com/kedacore/keda/v2/pkg/scalers/scalersconfig"
)

func main() {
	config := scalersconfig.ScalerConfig{GlobalHTTPTimeout: 10 * time.Second}
	must(json.Unmarshal([]byte(os.Args[1]), &config.TriggerMetadata))
	scaler, err := NewRabbitMQScaler(&config)
	must(err)
	metrics, _, err := scaler.GetMetricsAndActivity(context.Background(), "metric")
	must(err)
	fmt.Println(metrics[0].Value.AsApproximateFloat64())
	must(scaler.Close(context.Background()))
}

func must(err error) {
	if err != nil {
		panic(err)
	}
}

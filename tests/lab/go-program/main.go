// A Pulumi program on the core SDK alone. It names the Deployment's type by its token, since the
// Kubernetes SDK is large and slow to compile.
package main

import (
	"github.com/pulumi/pulumi/sdk/v3/go/pulumi"
)

const image = "web:1"

type object = map[string]interface{}

func main() {
	pulumi.Run(func(ctx *pulumi.Context) error {
		labels := object{"app": "web"}
		inputs := pulumi.ToMap(object{
			"apiVersion": "apps/v1",
			"kind":       "Deployment",
			"metadata":   object{"name": "web"},
			"spec": object{
				"selector": object{"matchLabels": labels},
				"template": object{
					"metadata": object{"labels": labels},
					"spec":     object{"containers": []interface{}{object{"name": "web", "image": image}}},
				},
			},
		})
		var web struct{ pulumi.CustomResourceState }
		return ctx.RegisterResource("kubernetes:apps/v1:Deployment", "web", inputs, &web, pulumi.Version("4.24.1"))
	})
}

import { labels, podTemplate, resources } from "@monorepo/conventions";
import * as k8s from "@pulumi/kubernetes";
import * as pulumi from "@pulumi/pulumi";

const config = new pulumi.Config();
const image = `nginx:${config.require("version")}`;
const platform = new pulumi.StackReference(`${pulumi.getOrganization()}/platform/${pulumi.getStack()}`);

// Pulumi generates the names of these two, so a change to either rolls the pods.
const settings = new k8s.core.v1.ConfigMap("settings", {
  data: { DATABASE_HOST: platform.getOutput("databaseHost"), LOG_LEVEL: config.get("logLevel") ?? "info" },
});
const login = new k8s.core.v1.Secret("login", {
  stringData: { DATABASE_PASSWORD: config.requireSecret("databasePassword") },
});
const envFrom = [{ configMapRef: { name: settings.metadata.name } }, { secretRef: { name: login.metadata.name } }];

// A new image makes a new Job, and the Deployment waits until that has succeeded.
const migration = new k8s.batch.v1.Job("migrate", {
  spec: {
    backoffLimit: 0,
    template: {
      spec: {
        restartPolicy: "Never",
        containers: [{ name: "migrate", image, envFrom, command: ["echo", "The schema is up to date."] }],
      },
    },
  },
});

const container = {
  name: "api",
  image,
  envFrom,
  resources,
  ports: [{ name: "http", containerPort: 80 }],
  readinessProbe: { httpGet: { path: "/", port: "http" } },
};
const api = new k8s.apps.v1.Deployment(
  "api",
  {
    spec: {
      replicas: config.getNumber("replicas") ?? 1,
      selector: { matchLabels: labels("api") },
      template: podTemplate("api", { containers: [container] }),
    },
  },
  { dependsOn: migration },
);
const service = new k8s.core.v1.Service("api", {
  metadata: { name: "api" },
  spec: { selector: api.spec.selector.matchLabels, ports: [{ port: 80, targetPort: "http" }] },
});

export const url = pulumi.interpolate`http://${service.metadata.name}.${service.metadata.namespace}`;

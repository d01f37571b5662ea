import * as k8s from "@pulumi/kubernetes";
import * as pulumi from "@pulumi/pulumi";

// One name for the database, wherever it runs.
const database = new k8s.core.v1.Service("database", {
  metadata: { name: "database" },
  spec: { type: "ExternalName", externalName: `db.${pulumi.getStack()}.example.com` },
});

export const databaseHost = pulumi.interpolate`${database.metadata.name}.${database.metadata.namespace}`;

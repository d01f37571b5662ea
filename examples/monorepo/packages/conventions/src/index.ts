// What all of the team's workloads have in common.

export const resources = { requests: { cpu: "10m", memory: "32Mi" }, limits: { memory: "128Mi" } };

export function labels(app: string): Record<string, string> {
  return { "app.kubernetes.io/name": app };
}

export function podTemplate<Spec>(app: string, spec: Spec) {
  return {
    metadata: { labels: labels(app) },
    spec: { automountServiceAccountToken: false, ...spec },
  };
}

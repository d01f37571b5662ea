"""A web server behind a load balancer. It names no cluster and no namespace: stacks.yaml does."""

import pulumi
from pulumi_kubernetes.apps.v1 import Deployment
from pulumi_kubernetes.core.v1 import ConfigMap, Service


class WebApp(pulumi.ComponentResource):
    def __init__(self, name, *, image, replicas, greeting):
        super().__init__("examples:index:WebApp", name)
        inside = pulumi.ResourceOptions(parent=self)
        labels = {"app": "web"}

        page = ConfigMap("page", data={"index.html": greeting}, opts=inside)
        container = {
            "name": "web",
            "image": image,
            "ports": [{"container_port": 80}],
            "readiness_probe": {"http_get": {"path": "/", "port": 80}},
            "volume_mounts": [{"name": "page", "mount_path": "/usr/share/nginx/html"}],
        }
        volume = {"name": "page", "config_map": {"name": page.metadata.name}}
        pod = {"metadata": {"labels": labels}, "spec": {"containers": [container], "volumes": [volume]}}
        Deployment(
            "web",
            spec={"replicas": replicas, "selector": {"match_labels": labels}, "template": pod},
            opts=inside,
        )
        service = Service(
            "web",
            spec={"type": "LoadBalancer", "selector": labels, "ports": [{"port": 80}]},
            opts=inside,
        )

        self.url = service.status.load_balancer.ingress[0].apply(lambda at: f"http://{at.ip or at.hostname}")
        self.register_outputs({"url": self.url})


config = pulumi.Config()
app = WebApp(
    "app",
    image=f"nginx:{config.get('version', '1.27')}",
    replicas=config.get_int("replicas", 2),
    greeting=config.get("greeting", "Hello from Pulumi."),
)
pulumi.export("url", app.url)

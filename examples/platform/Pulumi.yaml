name: platform
runtime: python
description: A CRD and a custom resource, as an operator's project would install them.

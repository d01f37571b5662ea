encryptionsalt: v1:u0o2F/7//fQ=:v1:MQQaoaF1WU8Y5XIV:NmAKo5jCqKTV7DhSKjiAcYhewRcZ4g==
config:
  kubernetes:kubeconfig: .kube/dev.yaml

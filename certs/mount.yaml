apiVersion: apps/v1
kind: Deployment
metadata: {name: berth-admission, namespace: berth-system}
spec:
  template:
    spec:
      containers:
        - name: admission
          env:
            - {name: BERTH_TLS_DIR, value: /etc/berth/tls}
          volumeMounts:
            - {name: tls, mountPath: /etc/berth/tls, readOnly: true}
      volumes:
        - name: tls
          secret: {secretName: berth-admission-cert-manager}

# Filters an interface of each chosen node, under the policy in a ConfigMap. Set the image and the
# interface, apply this, and choose nodes with: kubectl label node NAME sanitizer=enabled
# See docs/installing.md, above all for how to remove it.
apiVersion: v1
kind: Namespace
metadata:
  name: sanitizer
  labels:
    pod-security.kubernetes.io/enforce: privileged
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: sanitizer
  namespace: sanitizer
data:
  # Read when a pod starts.
  sanitizerd.toml: |
    interface = ["eth0"]
    policy = "policy.json"
    watch = true
    log-format = "json"
    socket-group = "65534"
    read-only-user = ["65534"]
  # Followed while it runs.
  policy.json: |
    {
      "version": "1",
      "scrub": {"normalize": ["sanitize_flags", "clear_reserved", "fix_urgent"]},
      "rules": [
        {"name": "udp-reflections", "protocol": "udp", "src_port": [7, 17, 19], "action": "drop"}
      ]
    }
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: sanitizer
  namespace: sanitizer
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: sanitizer
  # One daemon at a time can have a node's pins. The pinned program filters between the two.
  updateStrategy:
    type: RollingUpdate
    rollingUpdate:
      maxSurge: 0
      maxUnavailable: 1
  template:
    metadata:
      labels:
        app.kubernetes.io/name: sanitizer
    spec:
      nodeSelector:
        kubernetes.io/os: linux
        sanitizer: enabled
      tolerations:
        - operator: Exists
      priorityClassName: system-node-critical
      hostNetwork: true
      automountServiceAccountToken: false
      securityContext:
        # The group of the socket that the two containers share.
        supplementalGroups: [65534]
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: sanitizerd
          image: registry.example/sanitizer:0.1.0
          command: [sanitizerd]
          args: [--config, /etc/sanitizer/sanitizerd.toml, --pin-dir, /run/bpf/sanitizer]
          securityContext:
            # Only root may pass through the node's /sys/fs/bpf.
            runAsUser: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            # The default profile of a CRI-O from before June 2024 refuses the bpf system call to
            # these capabilities. On such nodes, uncomment this:
            # seccompProfile: {type: Unconfined}
            capabilities:
              drop: [ALL]
              add: [BPF, PERFMON, NET_ADMIN, NET_RAW, IPC_LOCK]
          resources:
            requests: {cpu: 50m, memory: 128Mi}
          readinessProbe:
            exec:
              command: [sanctl, status]
            timeoutSeconds: 5
          volumeMounts:
            # With a subPath, the files would never change.
            - {name: settings, mountPath: /etc/sanitizer, readOnly: true}
            - {name: state, mountPath: /var/lib/sanitizer}
            - {name: socket, mountPath: /run/sanitizer}
            # The runtimes' AppArmor profiles forbid writing under /sys/fs/bpf.
            - {name: pins, mountPath: /run/bpf}
        - name: exporter
          image: registry.example/sanitizer:0.1.0
          command: [sanitizer-exporter]
          # On the host's network, this is open to whoever can reach the node.
          args: [--listen, "0.0.0.0:9753", --log-format, json]
          ports:
            - {name: metrics, containerPort: 9753}
          securityContext:
            runAsUser: 65534
            runAsGroup: 65534
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          resources:
            requests: {cpu: 10m, memory: 32Mi}
          livenessProbe:
            httpGet: {path: /-/healthy, port: metrics}
          volumeMounts:
            - {name: socket, mountPath: /run/sanitizer, readOnly: true}
      volumes:
        - name: settings
          configMap: {name: sanitizer}
        - name: state
          hostPath: {path: /var/lib/sanitizer, type: DirectoryOrCreate}
        - name: socket
          emptyDir: {}
        - name: pins
          hostPath: {path: /sys/fs/bpf, type: Directory}

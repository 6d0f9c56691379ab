# A RayCluster for KubeRay 1.5.1 or later: a small head, and GPU workers from zero.
# docs/cluster.md says how to build the image and submit a sweep. It has never been launched.
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: longtail
spec:
  rayVersion: "2.61.0"
  # This also lets the head's pod read this manifest, which tells a sweep what it can ask for.
  enableInTreeAutoscaling: true
  autoscalerOptions: { version: v2, idleTimeoutSeconds: 300 }
  authOptions: { mode: token }

  headGroupSpec:
    # It runs the driver and decodes the stream, and offers no core to trials.
    rayStartParams: { num-cpus: "0", num-gpus: "0", disable-usage-stats: "true" }
    template:
      spec:
        containers:
          - name: ray
            image: &image REGISTRY/longtail:latest
            # The store's keys and region. Leave the secret out if the pods have a role.
            envFrom: &store
              - secretRef: { name: longtail-store, optional: true }
            resources:
              requests: &head { cpu: "4", memory: 16Gi }
              limits: *head

  workerGroupSpecs:
    - groupName: gpu
      replicas: 0
      minReplicas: 0
      maxReplicas: 4
      rayStartParams: {}
      template:
        spec:
          containers:
            - name: ray
              image: *image
              envFrom: *store
              resources:
                # A little under a node of 8 cores and 32 GiB, whose system pods need the rest.
                requests: &worker { cpu: "6", memory: 24Gi, nvidia.com/gpu: "1" }
                limits: *worker
          tolerations:
            - { key: nvidia.com/gpu, operator: Exists, effect: NoSchedule }

# Build the image from the Dockerfile. The claim must be ReadWriteMany, since the ranks meet in it.
apiVersion: batch/v1
kind: Job
metadata:
  name: tokendyno
spec:
  completionMode: Indexed
  completions: 4
  parallelism: 4
  # A rank that fails is not started again, and does not end the others.
  backoffLimitPerIndex: 0
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: tokendyno
          image: tokendyno
          args:
            - run
            - --distributed
            - --ranks=4 # as many as completions
            - --rank-timeout=5m # for pulling the image
            - --url=http://server:8000
            - --tokenizer=Qwen/Qwen3-32B
            - --concurrency=8192
            - --duration=10m
            - --out=/results/first
          resources:
            requests: { cpu: 4, memory: 2Gi }
          volumeMounts:
            - { name: results, mountPath: /results }
      volumes:
        - name: results
          persistentVolumeClaim: { claimName: results }

# Put your own values in, and run `kubectl apply --kustomize` on this directory.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: standpipe
resources:
  - ../base
images:
  - name: standpipe
    newName: registry.example.com/standpipe
    newTag: 0.2.0
# The environment of the workers, the bridge and every Job.
configMapGenerator:
  - name: standpipe
    behavior: merge
    literals:
      - PREFECT_API_URL=https://prefect.example.com/api
      - STANDPIPE_SUBSCRIPTION=projects/my-project/subscriptions/standpipe
      # For exports: AWS takes the pod's own token for a role, so there is no key.
      - AWS_ROLE_ARN=arn:aws:iam::123456789012:role/standpipe
      - AWS_WEB_IDENTITY_TOKEN_FILE=/var/run/aws/token
      - AWS_DEFAULT_REGION=us-east-1

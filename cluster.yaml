# A Ray autoscaler config for AWS: a small head, and spot GPU workers from zero.
# docs/cluster.md says how to launch, resume and tear down. It has never been launched on a cloud.
#
# Shared storage is an S3 bucket of yours: pass --out s3://BUCKET/NAME to the sweep.
# Deploy cluster-roles.yaml first: the role that Ray would make cannot hand one to a worker.
cluster_name: longtail
max_workers: 4
upscaling_speed: 4.0
idle_timeout_minutes: 5

# `ray up` makes a token in ~/.ray/auth_token and ships it to every node.
auth_mode: token

provider:
  type: aws
  region: us-west-2
  cache_stopped_nodes: false # Spot instances cannot be stopped and kept.
  # No security_group is given, so Ray makes one that admits SSH and the cluster's own nodes.

auth:
  ssh_user: ubuntu

docker:
  image: rayproject/ray:2.61.0-py311-gpu
  head_image: rayproject/ray:2.61.0-py311-cpu
  container_name: ray
  run_options: ["--ulimit nofile=65536:65536"]

head_node_type: head
available_node_types:
  head:
    # It runs the driver and decodes the stream, and offers no core to trials.
    resources: { CPU: 0 }
    node_config:
      InstanceType: m6i.xlarge
      # The current Deep Learning Base AMI, with Docker and NVIDIA's driver. Ray's default is an
      # Ubuntu 18.04 image for CUDA 11.
      ImageId: &image resolve:ssm:/aws/service/deeplearning/ami/x86_64/base-oss-nvidia-driver-gpu-ubuntu-24.04/latest/ami-id
      IamInstanceProfile: { Name: longtail-head }
      BlockDeviceMappings: &disk
        - DeviceName: /dev/sda1
          Ebs: { VolumeSize: 200, VolumeType: gp3 }
  gpu_worker:
    min_workers: 0
    max_workers: 4
    resources: { CPU: 8, GPU: 1 }
    node_config:
      InstanceType: g5.2xlarge
      ImageId: *image
      IamInstanceProfile: { Name: longtail-worker }
      InstanceMarketOptions: { MarketType: spot }
      BlockDeviceMappings: *disk

# Run `ray up` from the project's folder. Only the dependencies matter on the workers: each launch
# sends them the code that it runs.
file_mounts:
  /home/ray/project/pyproject.toml: ./pyproject.toml
  /home/ray/project/README.md: ./README.md
  /home/ray/project/LICENSE: ./LICENSE
  /home/ray/project/algos: ./algos
  /home/ray/project/orchestrator: ./orchestrator
  /home/ray/project/search_spaces: ./search_spaces
rsync_exclude: ["**/__pycache__"]

# A CUDA 12 build of torch, which runs on older drivers than the default one.
setup_commands:
  - pip install --quiet torch==2.9.1 torchvision==0.24.1 /home/ray/project

head_start_ray_commands:
  - ray stop
  - >-
    ray start --head --port=6379 --dashboard-host=127.0.0.1 --disable-usage-stats
    --autoscaling-config=~/ray_bootstrap_config.yaml

worker_start_ray_commands:
  - ray stop
  - ray start --address=$RAY_HEAD_IP:6379

# The two instance profiles that cluster.yaml names, as a CloudFormation template.
# docs/cluster.md says how to deploy it. It has never been deployed.
AWSTemplateFormatVersion: "2010-09-09"

Parameters:
  Bucket: { Type: String, Description: The name of the bucket that holds the sweeps }

Resources:
  WorkerRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - { Effect: Allow, Principal: { Service: ec2.amazonaws.com }, Action: "sts:AssumeRole" }

  HeadRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - { Effect: Allow, Principal: { Service: ec2.amazonaws.com }, Action: "sts:AssumeRole" }
      # As Ray's own head has. It includes making the service-linked role of Spot.
      ManagedPolicyArns:
        - Fn::Sub: arn:${AWS::Partition}:iam::aws:policy/AmazonEC2FullAccess
      Policies:
        - PolicyName: launch-workers
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: iam:PassRole
                Resource: { "Fn::GetAtt": [WorkerRole, Arn] }
              - Effect: Allow # To look up the machine image.
                Action: ssm:GetParameters
                Resource:
                  Fn::Sub: arn:${AWS::Partition}:ssm:*::parameter/aws/service/deeplearning/*

  BucketAccess:
    Type: AWS::IAM::Policy
    Properties:
      PolicyName: use-bucket
      Roles: [{ Ref: HeadRole }, { Ref: WorkerRole }]
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: s3:ListBucket
            Resource:
              Fn::Sub: arn:${AWS::Partition}:s3:::${Bucket}
          - Effect: Allow
            Action: ["s3:GetObject", "s3:PutObject", "s3:DeleteObject", "s3:AbortMultipartUpload"]
            Resource:
              Fn::Sub: arn:${AWS::Partition}:s3:::${Bucket}/*

  HeadProfile:
    Type: AWS::IAM::InstanceProfile
    Properties: { InstanceProfileName: longtail-head, Roles: [{ Ref: HeadRole }] }

  WorkerProfile:
    Type: AWS::IAM::InstanceProfile
    Properties: { InstanceProfileName: longtail-worker, Roles: [{ Ref: WorkerRole }] }

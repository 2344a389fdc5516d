apiVersion: v2
name: ccm
version: 1.0.0

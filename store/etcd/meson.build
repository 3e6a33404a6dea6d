etcd_proto = custom_target(input: 'etcd.proto', output: protoc_outputs, command: protoc_command)
generated += etcd_proto

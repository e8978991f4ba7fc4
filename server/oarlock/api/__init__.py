"""The gRPC and HTTP transports, and one adapter for each protocol. All of them call only InferenceService."""

"""The gRPC, HTTP and console gateways: they authenticate, translate and dispatch calls."""

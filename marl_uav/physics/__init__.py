"""One small function per equation, in SI units, shared by every scenario and optimizer."""

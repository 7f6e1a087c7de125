// Run before each test file.

// With this set, every Node that a test starts would first read those certificates. The tests use no TLS.
delete process.env.NODE_EXTRA_CA_CERTS;

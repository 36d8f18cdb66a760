"""What clients and servers both need in order to connect: settings, certificates and OAuth."""

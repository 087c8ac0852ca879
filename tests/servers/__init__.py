"""Local servers that emulate Google Cloud, AWS, FTP and SFTP. Start at fixtures.py."""

"""The providers' APIs: what a request asks for and what a reply says was used. No I/O."""

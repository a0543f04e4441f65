//! What a health check sends to a web server, and what it expects of the answer.

-- The role that the services connect as. It owns nothing, so it cannot lift the log's protection;
-- `minutebook migrate --grant` gives it what it needs.
\getenv password POSTGRES_SERVICE_PASSWORD
CREATE ROLE minutebook_service LOGIN PASSWORD :'password';

"""What is shaped like a credential, and what is not. All of these are made up."""

import time

import pytest

from airflow_provider_xws.core.credentials import MAX_CHARACTERS, without_credentials

TOKEN = "dapi" + "0123456789abcdef" * 2


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("jdbc:mysql://db:3306/x?user=etl&password=a&b;c&ssl=1", "jdbc:mysql://db:3306/x?user=etl&password=***&ssl=1"),
        ("sqlserver://db:1433;user=a@b;PWD={a; b}};c};x=1", "sqlserver://db:1433;user=a@b;PWD=***;x=1"),
        ("postgresql://etl:p@ss/word@db/x is down", "postgresql://etl:***@db/x is down"),
        ("jdbc:oracle:thin:etl/tiger@db", "jdbc:oracle:thin:etl/***@db"),
        ('{"sfPassword": "a \\" b", "user": "etl"}', '{"sfPassword": ***, "user": "etl"}'),
        ('{\\"client_secret\\":\\"a b\\"}', '{\\"client_secret\\":***}'),
        ("{'api_key': 'abc'} password: letmein", "{'api_key': ***} password: ***"),
        ("AWS_SECRET_ACCESS_KEY=abc/def token: a1b2", "AWS_SECRET_ACCESS_KEY=*** token: ***"),
        ("https://a.blob.example/c?sv=1&sig=abc%3D&se=2", "https://a.blob.example/c?sv=1&sig=***&se=2"),
        ("fs.azure.account.key.a.dfs.example=abc==", "fs.azure.account.key.a.dfs.example=***"),
        ("Authorization: Basic YTpi, Bearer 0123456789abcdefg", "Authorization: Basic ***, Bearer ***"),
        ("etl --db-password abc --fast", "etl --db-password *** --fast"),
        ("""PASSWORD 'a b' .option("password", "c")""", """PASSWORD *** .option("password", ***)"""),
        (f"Refused {TOKEN}-2. And eyJhbGciOi.eyJzdWIi.c2ln.", "Refused ***. And ***."),
        ("key -----BEGIN RSA PRIVATE KEY-----\nabc\n-----END RSA PRIVATE KEY----- is bad", "key *** is bad"),
        ("Command '['load', '--password', 'a b']' failed", "Command '['load', '--password', ***]' failed"),
        ("Map(user -> etl, sfPassword -> abc, db -> x)", "Map(user -> etl, sfPassword -> *** db -> x)"),
        (".option('sfPassword', 'a') ('token', 'b')", ".option('sfPassword', ***) ('token', ***)"),
        ("conf.set('fs.azure.account.key.a.example', 'b')", "conf.set('fs.azure.account.key.a.example', ***)"),
        ("DB_PASS=abc <password>abc</password>", "DB_PASS=*** <password>***</password>"),
        ('password="never closed', "password=***"),
        ("***=abc", "***=***"),
    ],
)
def test_a_credential_goes_and_the_rest_stays(text, shown):
    assert without_credentials(text) == shown


@pytest.mark.parametrize(
    "text",
    [
        "Task load failed with message: Workload failed, see run output for details.",
        "Invalid access token: expired. Unexpected token: FROM",
        'password authentication failed for user "etl"',
        "KeyError: 'password' in ['password', 'token', 'id']",
        "Secret does not exist with scope: prod and key: jdbc",
        "Basic authentication is off; max_tokens=5",
        "abfss://raw@lake.dfs.example/a and https://host:443/Users/ann@example.com/etl",
        "Cluster 0102-030405-abcd1234 ended, request 1d22f281-84c4-51e5-955e-d61572b874e6",
    ],
)
def test_an_ordinary_message_is_unchanged(text):
    assert without_credentials(text) == text


def test_no_half_of_a_credential_is_left_where_a_long_text_is_cut():
    url = " postgresql://etl:made-up"
    text = "token=".ljust(MAX_CHARACTERS - len(url), "x") + url + "@db"
    assert "made-up" not in without_credentials(text)


@pytest.mark.parametrize("piece", ["a", " ", "://a:", "password", "token: a ", "pwd='\\", "account.key.", "--", "eyJ."])
def test_a_huge_text_takes_little_time(piece):
    began = time.process_time()
    without_credentials(piece * 1_000_000)
    assert time.process_time() - began < 0.2

import sys

from airflow_provider_xws.cli import main

sys.exit(main())

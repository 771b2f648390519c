"""Entry point for spark-submit, which sets the master and resources. Takes any semgen command:

spark-submit --master yarn --load-spark-defaults --properties-file conf/spark-cluster.conf \\
    jobs/submit.py run --config semgen.yaml

Without --load-spark-defaults, a properties file replaces the site's spark-defaults.conf.
"""

from semgen.cli import main

if __name__ == "__main__":
    main()

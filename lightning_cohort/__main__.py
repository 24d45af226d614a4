from lightning_cohort.cli import main

if __name__ == "__main__":
    main()

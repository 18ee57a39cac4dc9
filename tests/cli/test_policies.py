from pathlib import Path


def test_a_policy_by_name(run):
    run("suppress table.csv --policy nhs -o out.csv")
    assert Path("out.csv").read_text(encoding="utf-8-sig").splitlines()[1] == "North,*,30,60,90"
    run("audit out.csv --policy nhs")
    run("audit table.csv --policy nhs", 1)
    run("round people.csv --rows region --cols sex --policy opensafely --secondary -o two.csv")
    assert "[REDACTED]" in Path("two.csv").read_text()


def test_options_that_do_not_fit_a_policy_are_refused(run):
    assert "Choose from" in run("suppress table.csv --policy nsh -o out.csv", 2).stderr
    assert "--method" in run("suppress table.csv --policy nhs --method partial -o o.csv", 2).stderr
    run("suppress table.csv --secondary -o out.csv", 2)
    assert "--within" in run("audit table.csv --policy nhs --within 2", 2).stderr


def test_rules_for_lines_and_roles_that_follow(run):
    run("suppress table.csv --min-frequency 5 --hidden-sums --group-disclosure any -o out.csv")
    Path("costs.csv").write_text("group,patients,cost\nA,2,18400\nB,40,90210\nC,55,130550\n")
    run("suppress costs.csv --role 'cost=sum over patients' -o two.csv")
    assert "18400" not in Path("two.csv").read_text() and "130550" in Path("two.csv").read_text()

"""How a bill is shown. The month here is the one that docs/billing.md walks through."""

import csv
import io
from dataclasses import replace
from decimal import Decimal

from berth.billing.accrual import Measurement, advanced, opening
from berth.billing.bills import Bill, Period, account_bills
from berth.billing.holdings import Contract, Holding, Membership
from berth.billing.recorder import Recorder
from berth.cli.render.bills import as_csv, bill_page, caveats, print_bill
from berth.model.account import Prices
from berth.model.statement import DAY, HOUR, Month, Terms, as_datetime
from tests.harness.cluster import ROOT
from tests.harness.values import amounts

JANUARY = Month(2027, 1)
SEAT = "berth.mcp/license_x"
PRICES = {"cpu": "0.03", "memory": "0.004", "disk": "0.0001", "storage": "0.0001", SEAT: "2.50"}
SUBSCRIPTION = {"currency": "USD", "per_month": "29", "included": {"memory": "744"}}


def at(day, hour=0):
    return JANUARY.start + (day - 1) * DAY + hour * HOUR


def january(through, prices=PRICES, **options):
    """A server and its volume all month, a solver on some days, a price cut on the 16th and one outage."""
    recorder = Recorder()

    def set_prices(time, **changes):
        per_hour = Prices(**SUBSCRIPTION, per_hour=prices | changes) if prices else Prices()
        recorder.saw_account("acme", Contract("uid", Terms(plan="pro", prices=per_hour), at(1)), time)

    set_prices(at(1))
    for namespace in ("acme", "acme-lab"):
        recorder.saw_namespace(namespace, Membership("acme", at(1)), at(1))
    recorder.saw(Holding("search", "acme", amounts(cpu=2, memory="4Gi", disk="10Gi"), at(1)), at(1))
    recorder.saw(Holding("index", "acme", amounts(storage="50Gi"), at(1)), at(1))
    recorder.settle(at(1), was_blind=True)
    recorder.settle(at(3, 2), was_blind=False)
    recorder.settle(at(3, 3), was_blind=True)
    for day in (5, 6, 12, 19):
        solver = amounts(cpu=2, memory="2Gi", disk="5Gi", **{SEAT: 1})
        recorder.saw(Holding(f"solver-{day}", "acme-lab", solver, at(day, 9), at(day, 11)), at(day, 9))
    set_prices(at(16), cpu="0.025")
    recorder.settle(through, was_blind=False)
    measured = Measurement(at(1), at(32), amounts(cpu="300m", memory="3Gi"), amounts(cpu=2, memory="4Gi"))
    return next(
        account_bills(advanced(opening("acme", at(1)), recorder.history, through, [measured]), **options)
    )


def bill_of(*accounts):
    return Bill("2027-01", Period(as_datetime(JANUARY.start), as_datetime(JANUARY.end)), accounts)


def test_the_manual_shows_what_the_command_prints(capsys):
    print_bill(bill_of(january(at(21))))

    assert capsys.readouterr().out in (ROOT / "docs" / "billing.md").read_text()


def test_the_projection_is_what_the_month_comes_to():
    found = january(at(32)).to_json()

    # The fee. CPU: 732 hours at 0.03 and 772 at 0.025. Memory: 2,992 less 744. Disk, storage, and a seat.
    amounts = ["29.00", "21.96", "19.30", "8.99", "0.75", "3.72", "20.00"]
    assert [line["amount"] for line in found["lines"]] == amounts
    assert (found["total"], found["complete"], len(found["days"])) == ("103.72", True, 31)
    assert january(at(21)).to_json()["projection"]["total"] == "103.72"
    assert found["lines"][2].items() >= {
        ("plan", "pro"),
        ("since", "2027-01-16T00:00:00Z"),
        ("until", "2027-02-01T00:00:00Z"),
    }


def test_the_parts_of_a_bill_that_is_split_by_namespace_add_up(capsys):
    split = january(at(32), by_namespace=True)
    print_bill(bill_of(split))

    assert split.total == january(at(32)).total
    assert "acme 54.21 acme-lab 20.51 (account) 29.00 Total: 103.72" in " ".join(
        capsys.readouterr().out.split()
    )
    assert "Subtotal for acme-lab" in bill_page(bill_of(split))


def test_a_customers_page_has_dates_and_an_issuer_and_no_gaps():
    bill = bill_of(replace(january(at(32)), unsized_pod_hours=Decimal(3)))
    page = bill_page(bill, "Ships & Co")

    assert bill.accounts[0].gaps
    for words in (
        "Issued by <b>Ships &amp; Co</b>",
        "Jan 16 00:00",
        "Pods without limits ran for 3.00 hours",
        "less what the plan includes, times the price. What was used does not change it.",
    ):
        assert words in page
    assert ("Berth" in page, "02:00" in page) == (False, False)


def test_whoever_invoices_is_told_what_is_not_final():
    unfinished = replace(january(at(21)), missing_plans=("por",))

    assert list(caveats(bill_of(january(at(32))))) == []
    assert list(caveats(replace(bill_of(unfinished), without_statement=tuple("abcdefg")))) == [
        "2027-01 is not complete for acme",
        "there is no Statement for 2027-01 yet of a, b, c, d, e and 2 more",
        "there was no Plan por, so acme had the prices from before, if any",
    ]
    row = next(csv.DictReader(io.StringIO(as_csv(bill_of(unfinished)))))
    assert (row["x_Complete"], row["x_MissingPlans"]) == ("false", "por")


def test_without_prices_there_are_quantities(capsys):
    unpriced = january(at(21), prices=None)
    print_bill(bill_of(unpriced))

    assert "24,000.00 GiB-hours - 37,200.00" in " ".join(capsys.readouterr().out.split())
    assert (unpriced.total, unpriced.to_json()["lines"][0]["amount"]) == (None, None)
    assert "Core-hours each day" in bill_page(bill_of(unpriced))


def test_the_spreadsheet_adds_up_to_the_bill():
    rows = list(csv.DictReader(io.StringIO(as_csv(bill_of(january(at(32)))))))

    assert sum(round(100 * float(row["BilledCost"])) for row in rows) == 10372
    assert (rows[0]["SkuId"], rows[0]["ChargeFrequency"]) == ("subscription", "Recurring")
    assert (rows[3]["ConsumedQuantity"], rows[3]["PricingQuantity"]) == ("2992.000000", "2248.000000")
    assert rows[1].items() >= {
        ("ChargePeriodEnd", "2027-01-16T00:00:00Z"),
        ("x_Complete", "true"),
        ("BillingPeriodEnd", "2027-02-01T00:00:00Z"),
        ("PricingQuantity", "732.000000"),
        ("PricingUnit", "Core-Hours"),
        ("ListUnitPrice", "0.03"),
        ("x_Gaps", "2027-01-03T02:00:00Z/2027-01-03T03:00:00Z"),
    }


def test_text_from_the_cluster_stays_text(capsys):
    bill = bill_of(replace(january(at(21)), account='=1+1"><script>', plans=(" @SUM(A1)\x1b[2J\r",)))
    [row, *_] = csv.DictReader(io.StringIO(as_csv(bill)))
    print_bill(bill)

    assert (row["BillingAccountId"], row["x_Plans"]) == ("'=1+1\"><script>", "' @SUM(A1)\\x1b[2J\\r")
    assert "<script>" not in bill_page(bill)
    assert "\x1b" not in capsys.readouterr().out


def test_a_page_of_many_accounts_lists_all_and_details_the_largest(capsys):
    small, large = january(at(21)), replace(january(at(32)), account="large")
    bill = bill_of(*(replace(small, account=f"account-{number}") for number in range(150)), large)
    page = bill_page(bill)
    print_bill(bill)

    assert (page.count('class="statement"'), "account-149" in page) == (100, True)
    assert page.index("large</a>") < page.index("account-0")
    assert f"Total for 2027-01: {150 * small.total + large.total:,} USD" in capsys.readouterr().out

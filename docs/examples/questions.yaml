team:
  type: choice
  instructions: Which team should take this ticket?
  criteria:
    billing: Charges, payments, invoices and discounts
    delivery: Shipping, tracking, and late or lost parcels
    returns: Sending an item back, exchanges and faulty goods
    account: Signing in, personal details and notifications
    product: Questions about an item's features, use or stock

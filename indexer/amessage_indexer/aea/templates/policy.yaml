amessage:
  # Addresses whose mail is delivered, besides your contacts'.
  trusted: []
  # auto: the agent may handle it. approval: the user must agree first, as for anything left out.
  # A type takes one of them, or one for each priority. An issue counts as high if its severity is.
  policy:
    question: auto
    update: auto
    response: auto
    issue:
      low: auto
      normal: auto
      high: approval
      urgent: approval
    request: approval
    handoff: approval

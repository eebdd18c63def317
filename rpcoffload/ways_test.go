package rpcoffload_test

import (
	"reflect"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/blobbus/blobbus/rpcoffload"
)

// A way is how every peer of a test sends its bodies.
type way struct{ direct, sealed, compressed, pipelined bool }

// wayOf reads the way from a test's name, such as TestOtherWays/direct+sealed/….
func wayOf(t *testing.T) way {
	words := strings.FieldsFunc(t.Name(), func(r rune) bool { return r == '/' || r == '+' })
	has := func(word string) bool { return slices.Contains(words, word) }
	return way{has("direct"), has("sealed"), has("compressed"), has("pipelined")}
}

func (w way) options() []rpcoffload.Option {
	opts := []rpcoffload.Option{rpcoffload.WithCompression(w.compressed)}
	if w.direct {
		opts = append(opts, rpcoffload.Direct())
	}
	if w.sealed {
		opts = append(opts, rpcoffload.Sealed())
	}
	if w.pipelined {
		opts = append(opts, rpcoffload.Pipelined())
	}
	return opts
}

// TestOtherWays runs the tests of stored bodies again with direct, sealed and pipelined ones.
func TestOtherWays(t *testing.T) {
	t.Parallel()
	type tests = []func(*testing.T)
	everyWay := tests{
		TestEverySizeInEveryPattern, TestEitherSideOfARequestMayBeOversized, TestUnansweredRequestsFreeTheirBodies,
		TestLateRepliesAreFreed, TestEveryWayOfAnsweringAServiceRequestOffloads, TestTypedCalls,
		TestTransferHookSeesOnlyOffloadedBodies, TestDecliningAndForwardingMoveNoBytes,
		TestCopiedHeadersDoNotReturnTheRequestsBody, TestNamespacesAndSharedClients,
	}
	for name, suite := range map[string]tests{
		"direct": append(tests{
			TestDeliveredRequestsAreAnsweredThroughAShutdown, TestManyLargeRequestsShareOneConnectionWithSmallOnes,
			TestSmallMessagesCostNothingButThemselves, TestMixedSizesKeepTheirOrder, TestDeadLetterKeepsTheBodyWithoutMovingIt,
		}, everyWay...),
		"sealed": append(tests{
			TestBodyThatCannotBeHadFailsBothEnds, TestReplyThatCannotBeHadFailsTheRequest, TestReplyThatCannotBeStoredFailsBothEnds,
			TestForwardingAFreedBodySendsItsBytesAgain, TestRawMessageCanBePassedOnButABareStubCannot, TestHoldLastsUntilTheHandlerReturns,
			TestDuplicatesAndRefusalsLeakNothing, TestDeadLetterKeepsTheBodyWithoutMovingIt, TestBodyGoesWithItsMessage,
		}, everyWay...),
		"direct+sealed+compressed": everyWay,
		"pipelined": append(tests{
			TestCallerMayReuseItsBytesAfterATimeOut, TestManyLargeRequestsShareOneConnectionWithSmallOnes,
		}, everyWay...),
		"pipelined+sealed+compressed": {TestEitherSideOfARequestMayBeOversized, TestUnansweredRequestsFreeTheirBodies},
	} {
		for _, test := range suite {
			_, testName, _ := strings.Cut(runtime.FuncForPC(reflect.ValueOf(test).Pointer()).Name(), "_test.Test")
			t.Run(name+"/"+testName, test)
		}
	}
}
